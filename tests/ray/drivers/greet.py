"""Prints a word from a task, with no line end."""

import sys

import ray


@ray.remote
def greet(word):
    print(word, end="")


ray.init(address="auto", log_to_driver=False)
ray.get(greet.remote(sys.argv[1]))
