"""From descs to descs: ops become primitives, and are simplified."""
