"""The Ray job of compose.yaml: two actors that log until they are stopped."""

import itertools
import time

import ray


@ray.remote
class Trainer:
    def train(self):
        for step in itertools.count(1):
            print(f"step {step}: loss {1 / step:.8f}")
            time.sleep(0.002)


ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False)
trainers = [Trainer.remote() for _ in range(2)]
ray.get([trainer.train.remote() for trainer in trainers])
