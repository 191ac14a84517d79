"""The dissertation's tables and figures, recomputed. Only this part of the library knows its models."""
