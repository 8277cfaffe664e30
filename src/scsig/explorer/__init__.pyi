from ._launch import create_app as create_app
from ._launch import launch as launch
from ._server import Server as Server
