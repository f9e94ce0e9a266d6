"""Models as madengine describes them: found, built, run and scored."""
