"""Speed, memory and fault measurements, each beside its peers in the same run."""
