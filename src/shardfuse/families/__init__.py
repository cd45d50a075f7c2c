"""Distribution families. Nothing outside this package knows one from another."""
