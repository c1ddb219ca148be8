"""The demo scene and its labels, which ship with the package."""

from .demo import demo_labels, demo_scene

__all__ = ["demo_labels", "demo_scene"]
