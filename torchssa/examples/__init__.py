"""The bundled models, as TOML files."""
