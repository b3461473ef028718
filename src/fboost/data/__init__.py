"""What users pass: tables and runs to clean weighted rows, and their supports and distributions."""
