"""The dashboard's pages, drawn without a browser."""

import sys
from unittest.mock import patch

from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.testing.v1 import AppTest

VIEWS = ("Progress", "Data", "Tuning", "Model")


def _script(page):
    from importlib import import_module

    import_module(f"shardwise.ui.{page}_page").show()


def draw(page, view=None, mode="local", **query):
    app = AppTest.from_function(_script, args=[page], default_timeout=60)
    app.query_params.update({name: str(value) for name, value in query.items()})
    if view:
        app.session_state["view"] = view
    return redraw(app, mode)


def redraw(app, mode="local"):
    # The pages use no custom components, and each new app would search every installed package for them.
    with (
        patch.object(sys, "argv", ["app.py", mode]),
        patch.object(BidiComponentManager, "discover_and_register_components"),
    ):
        app.run()
    assert not list(app.exception), [(each.message, *each.stack_trace) for each in app.exception]
    return app


def words(app):
    return "\n".join(
        each.value for kind in (app.text, app.markdown, app.caption, app.warning, app.success) for each in kind
    )


def draw_all(runs):
    pages = [draw(page) for page in ("runs", "models")] + [draw("compare", runs=",".join(map(str, runs)))]
    return "\n".join(map(words, pages + [draw("run", view, id=run) for run in runs for view in VIEWS]))
