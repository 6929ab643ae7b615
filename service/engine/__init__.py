"""Runs many requests' sequences on the backends, in shared bursts. It knows neither HTTP nor asyncio."""
