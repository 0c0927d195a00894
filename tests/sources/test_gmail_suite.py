from contextlib import contextmanager

from postbell.testing.sources import SourceSuite
from tests.servers.gmail import Gmail, GmailAccount
from tests.servers.google_cloud import GoogleCloud


class TestGmail(SourceSuite):
    @staticmethod
    @contextmanager
    def open_account(folder):
        gmail = Gmail()
        with GoogleCloud(folder, gmail) as cloud:
            yield GmailAccount(cloud, gmail)
