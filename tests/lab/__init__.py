"""Real coding agents, run offline against a mock model whose log is the ground truth.

lab = Lab(rig)
bob = lab.claude("bob")
bob.say("hello [[hold]]")     # as a person; returns once the model has the prompt
bob.model.release()
eventually(lambda: bob.model.times("hello") == 1)
"""

from tests.lab.agents import Lab
from tests.lab.pane import Pane

__all__ = ["Lab", "Pane"]
