import threading
from concurrent.futures import ThreadPoolExecutor


def at_once(*actions):
    """Their results, with each run on a thread of its own from the same instant."""
    barrier = threading.Barrier(len(actions))

    def run(action):
        barrier.wait()
        return action()

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(run, actions))
