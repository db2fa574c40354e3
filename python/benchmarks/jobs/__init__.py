"""The measurements that run inside a worker process.

A job is a class whose constructor takes the contender's module first. The driver creates one in
a fresh worker, and calls its methods through `benchmarks.workers.Worker`.
"""
