import stat
from hashlib import sha256

import boto3
import pytest
from moto.server import ThreadedMotoServer
from pydantic import ValidationError

from postbell.errors import Unavailable
from postbell.mail.settings import MailSettings
from tests.mail.reading import events_of

MAIL = b'Content-Type: application/pdf; name="../../escape.pdf"\r\n\r\nabc'
DIGEST = sha256(b"abc").hexdigest()


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield {
        "endpoint": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "region": "us-east-1",
        "access_key_id": "test-key",
        "secret_access_key": "test-secret",
    }
    server.stop()


def test_a_folder_holds_private_files_named_by_content(tmp_path):
    folder = tmp_path / "new" / "files"
    mail, file = events_of(MAIL, get_attachments=True, attachment_store=str(folder))
    path = folder / DIGEST[:2] / DIGEST
    assert mail.data["attachments"][0]["url"] == file.data["attachment_url"] == path.as_uri()
    assert file.data["attachment_body"] is None
    assert path.read_bytes() == b"abc"
    modes = {entry: stat.S_IMODE(entry.stat().st_mode) for entry in tmp_path.rglob("*")}
    assert modes == {folder.parent: 0o700, folder: 0o700, path.parent: 0o700, path: 0o600}


def test_storing_again_keeps_a_whole_file_and_mends_a_short_one(tmp_path):
    events = events_of(MAIL, attachment_store=tmp_path)
    path = tmp_path / DIGEST[:2] / DIGEST
    inode = path.stat().st_ino
    assert events_of(MAIL, attachment_store=tmp_path) == events
    assert path.stat().st_ino == inode
    path.write_bytes(b"a")
    events_of(MAIL, attachment_store=tmp_path)
    assert path.read_bytes() == b"abc"


def test_a_folder_that_cannot_be_made_is_an_outage(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="attachment_store"):
        events_of(MAIL, attachment_store=tmp_path / "file")


def test_s3_holds_each_content_once(s3):
    client = boto3.client(
        "s3",
        endpoint_url=s3["endpoint"],
        region_name=s3["region"],
        aws_access_key_id=s3["access_key_id"],
        aws_secret_access_key=s3["secret_access_key"],
    )
    client.create_bucket(Bucket="mail")
    for _ in range(2):
        _, file = events_of(MAIL, get_attachments=True, attachment_store="s3://mail/in/", s3=s3)
        assert file.data["attachment_url"] == f"s3://mail/in/{DIGEST}"
    assert client.list_objects_v2(Bucket="mail")["KeyCount"] == 1
    assert client.get_object(Bucket="mail", Key=f"in/{DIGEST}")["Body"].read() == b"abc"
    client.close()


def test_a_missing_bucket_is_an_outage(s3):
    with pytest.raises(Unavailable, match="NoSuchBucket"):
        events_of(MAIL, attachment_store="s3://absent", s3=s3)


def test_a_relative_folder_starts_at_the_config(tmp_path):
    given = {"type": "imap", "attachment_store": "files"}
    settings = MailSettings.model_validate(given, context={"folder": tmp_path})
    assert settings.attachment_store == tmp_path / "files"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"attachment_store": "gs://bucket"}, "s3://bucket/prefix"),
        ({"attachment_store": "s3://"}, "s3://bucket/prefix"),
        ({"attachment_store": "s3://bucket/../x"}, "s3://bucket/prefix"),
        ({"s3": {"access_key_id": "key"}}, "secret_access_key"),
    ],
)
def test_bad_settings_name_the_fix(given, message):
    with pytest.raises(ValidationError, match=message):
        MailSettings(type="imap", **given)
