"""Reading a stream as its readers must."""

import threading


def values_of(chunks):
    """Those that hold, after obeying each `discard_after`."""
    kept, last = [], 0
    for chunk in chunks:
        assert chunk.number > last
        last = chunk.number
        if chunk.discard_after is None:
            kept.append(chunk)
        else:
            kept = [it for it in kept if it.number <= chunk.discard_after]
    return [it.value for it in kept]


def discards_in(chunks):
    return [it.discard_after for it in chunks if it.discard_after is not None]


class Follower:
    """Reads a stream live, on a thread."""

    def __init__(self, handle, after=0):
        self.chunks = []
        self.error = None
        self._thread = threading.Thread(target=self._read, args=[handle, after], daemon=True)
        self._thread.start()

    @property
    def values(self):
        return values_of(self.chunks[:])

    def finish(self):
        self._thread.join(40)
        assert not self._thread.is_alive()
        if self.error:
            raise self.error
        return self.values

    def _read(self, handle, after):
        try:
            for chunk in handle.stream(after):
                self.chunks.append(chunk)
        except Exception as error:
            self.error = error
