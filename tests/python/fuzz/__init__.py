"""Seeds for tests/fuzz, and a short run of it. docs/limits.md describes long runs under sanitizers."""
