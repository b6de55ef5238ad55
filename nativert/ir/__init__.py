"""The graph that every front end builds: symbolic sizes, guards, primitives and their meaning."""
