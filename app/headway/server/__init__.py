"""The HTTP and WebSocket interface. Handlers only translate: all scoring is the engine's."""
