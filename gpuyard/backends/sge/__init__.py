"""Grid Engine, directly or over SSH."""
