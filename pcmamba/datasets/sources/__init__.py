"""A converter for each source: `convert(request)` lists its samples, and `prepare` stores them."""
