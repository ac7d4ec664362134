"""The least that a Textual app can do: no app built on it starts sooner."""

from textual.app import App
from textual.widgets import Static


class EmptyApp(App):
    def compose(self):
        yield Static("nothing to show")


if __name__ == "__main__":
    EmptyApp().run()
