from dataclasses import dataclass


@dataclass
class Counters:
    """What an offloaded model has done since it was made, or since ``reset``.

    Attributes:
        bytes_to_device: Rows, indices, scales and weights sent to the device.
        bytes_to_host: Rows and gradients fetched from it.
        cache_hits: Rows that a block of an aggregation found on the device.
        cache_misses: Rows that had to be sent for one.
        peak_bytes: The most device memory set aside at once: the cache, the buffers, the weights
            with their gradients, the rows that stay there, and a bound on the temporaries. It
            never exceeds the budget.
        host_bytes: The most held on the host, in RAM or on disk, for activations, schedules and a
            GPU's copy of the features.
    """

    bytes_to_device: int = 0
    bytes_to_host: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    peak_bytes: int = 0
    host_bytes: int = 0

    @property
    def bytes_moved(self) -> int:
        """Both directions together."""
        return self.bytes_to_device + self.bytes_to_host

    def reset(self) -> None:
        vars(self).update(vars(Counters()))
