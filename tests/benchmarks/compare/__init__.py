"""The same workloads against golemd and its peers."""
