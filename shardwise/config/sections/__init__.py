"""Every setting, its meaning and its default: one module a section."""
