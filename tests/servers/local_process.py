"""A process of our own, with the interface that pytest-celery expects of a container."""

from postbell.testing.process import Process


class LocalProcess(Process):
    def __init__(self, command, log, **options):
        super().__init__(command, log, **options)
        self.name = self.id = log.stem

    def ready(self):
        return self.status == "running"

    def reload(self):
        self.process.poll()

    def restart(self, timeout=None):
        self.teardown()
        self.start()
