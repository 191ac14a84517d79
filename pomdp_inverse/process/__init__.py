"""The POMDP as immutable labelled arrays."""
