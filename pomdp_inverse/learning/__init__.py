"""From records of visits to a process and its rewards."""
