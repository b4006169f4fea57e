"""The assistant: its life cycle, the handler of each call, and the library's face."""
