"""Container images: from a registry, an engine or an archive to a .sqsh file."""
