"""The paper's loop, with its learners, its cap and its guarantees."""
