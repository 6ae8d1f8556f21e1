"""Many components of many columns, by matrix products in float32."""
