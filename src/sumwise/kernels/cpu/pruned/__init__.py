"""A training walk that carries only each region's few likely units."""
