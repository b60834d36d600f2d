"""The Gradio Space. It listens on this machine only, unless GRADIO_SERVER_NAME says otherwise, as on the Hub."""

from kinemol.app.interface import demo

if __name__ == "__main__":
    demo(host=None)
