"""The bundled models: data only, one folder each."""
