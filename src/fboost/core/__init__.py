"""Array operations, hosts, records, weighted samples, and the layout of sites."""
