"""The calls to Drive, and what their replies hold."""

from collections.abc import Mapping
from typing import Any

import msgspec

from postbell.errors import CredentialsRejected, Unavailable
from postbell.http.service import paged, segment
from postbell.http.transport import Response, TooLarge
from postbell.sources.google.api import GoogleApi

URL = "https://www.googleapis.com/drive/v3"
MY_DRIVE = ""
"""Stands for the user's own log, where a shared drive has its id."""

_PAGE_SIZE = 1000
_NO_ACCESS = {"teamDriveMembershipRequired", "insufficientFilePermissions", "forbidden"}
_GOOGLE_FORMAT = "application/vnd.google-apps."
_EXPORTS = {"document": "text/markdown", "spreadsheet": "text/csv"}


class File(msgspec.Struct, rename="camel"):
    id: str
    name: str = ""
    mime_type: str = ""
    parents: list[str] = []
    drive_id: str | None = None
    trashed: bool = False
    version: int = 0
    created_time: str | None = None
    modified_time: str | None = None
    md5_checksum: str | None = None
    size: str | int | None = None
    description: str | None = None
    web_view_link: str | None = None
    owners: list[dict[str, Any]] = []
    owned_by_me: bool = False
    last_modifying_user: dict[str, Any] | None = None
    shared_with_me_time: str | None = None
    sharing_user: dict[str, Any] | None = None


class Change(msgspec.Struct, rename="camel"):
    file_id: str | None = None
    """None if the change is about a shared drive itself."""
    time: str | None = None
    removed: bool = False
    file: File | None = None
    drive_id: str | None = None


_FILE_FIELDS = ",".join(File.__struct_encode_fields__)


class Changes(msgspec.Struct, rename="camel"):
    changes: list[Any] = []
    """Each is read by itself, so that a bad one does not hide the others."""
    next_page_token: str | None = None
    new_start_page_token: str | None = None

    def __post_init__(self) -> None:
        if not self.next_page_token and not self.new_start_page_token:
            raise ValueError("it has neither `nextPageToken` nor `newStartPageToken`")


class _Listing(msgspec.Struct, rename="camel"):
    kind: str | None = None
    next_page_token: str | None = None

    def __post_init__(self) -> None:
        # Taken for an empty list, `{}` would mean that everything is gone.
        if all(value is None for value in msgspec.structs.astuple(self)):
            raise ValueError("it is empty")


class Files(_Listing):
    files: list[Any] | None = None


class _Drive(msgspec.Struct):
    id: str
    name: str = ""


class _Drives(_Listing):
    drives: list[_Drive] | None = None


class _Start(msgspec.Struct, rename="camel"):
    start_page_token: str


class User(msgspec.Struct, rename="camel"):
    email_address: str | None = None
    permission_id: str | None = None


class _About(msgspec.Struct):
    user: User


class Refused(Unavailable):
    """Google will not give this file or drive to the user, however often it is asked."""


class TokenRefused(Unavailable):
    """Google does not know the page token."""


class DriveApi(GoogleApi):
    def user(self) -> User:
        """Without its fields if Google will not say."""
        try:
            return self.read(self._ask("/about", {"fields": "user"}), _About).user
        except Refused:
            return User()

    def shared_drives(self) -> dict[str, str] | None:
        """Their names by id, or None if the token's scope does not allow asking."""

        def fetch(token: str | None) -> _Drives:
            return self.read(self._ask("/drives", {"pageSize": 100, "pageToken": token}), _Drives)

        try:
            replies = list(paged(fetch, lambda it: it.next_page_token))
        except Refused:  # That is no reason to leave My Drive unread.
            return {}
        except CredentialsRejected:
            self.start_token(MY_DRIVE)  # Raises if it is the login itself that is refused.
            return None
        return {drive.id: drive.name for reply in replies for drive in reply.drives or ()}

    def start_token(self, drive_id: str) -> str:
        query = {"driveId": drive_id or None, "supportsAllDrives": True}
        return self.read(self._ask("/changes/startPageToken", query), _Start).start_page_token

    def changes(
        self, drive_id: str, token: str, *, only_my_drive: bool, corpus_removals: bool
    ) -> Changes:
        fields = f"changes(fileId,driveId,time,removed,file({_FILE_FIELDS}))"
        query = {
            **_scope(drive_id, token, only_my_drive),
            "restrictToMyDrive": only_my_drive,
            "includeCorpusRemovals": corpus_removals,
            "fields": f"nextPageToken,newStartPageToken,{fields}",
        }
        return self.read(self._ask("/changes", query), Changes)

    def files(self, drive_id: str, token: str | None, *, only_my_drive: bool) -> Files:
        query = {
            **_scope(drive_id, token, only_my_drive),
            "corpora": "drive" if drive_id else "user",
            "fields": f"kind,nextPageToken,files({_FILE_FIELDS})",
        }
        return self.read(self._ask("/files", query), Files)

    def file(self, file_id: str) -> File | None:
        query = {"supportsAllDrives": True, "fields": _FILE_FIELDS}
        try:
            return self.read(self._ask(f"/files/{segment(file_id)}", query), File)
        except Refused:
            return None

    def text(self, file: File, most_bytes: int) -> str | None:
        """None if it is too large, or not to be had."""
        path, query = f"/files/{segment(file.id)}", dict[str, object]()
        if file.mime_type.startswith(_GOOGLE_FORMAT):
            path += "/export"
            query["mimeType"] = _EXPORTS.get(file.mime_type.rpartition(".")[2], "text/plain")
        elif str(file.size).isdecimal() and int(str(file.size)) > most_bytes:
            return None
        else:
            query = {"alt": "media", "supportsAllDrives": True}
        try:
            response = self.request(
                "GET",
                path,
                query,
                headers={"Accept": "*/*"},
                allow=(400, 403, 404),
                most_bytes=most_bytes,
            )
        except TooLarge:
            return None
        failure = self.failure(response)
        if isinstance(failure, Unavailable) and failure.retry_after:
            raise failure
        return None if failure else response.body.decode("utf-8-sig", "replace")

    def _ask(self, path: str, query: Mapping[str, object]) -> Response:
        response = self.request("GET", path, query, allow=(400, 403, 404, 410))
        failure = self.failure(response)
        if failure is None:
            return response
        if not isinstance(failure, Unavailable) or failure.retry_after:
            raise failure
        blames_token = response.status != 403 and b"token" in response.body.lower()
        if query.get("pageToken") and (response.status == 410 or blames_token):
            raise TokenRefused(str(failure))
        if response.status == 404 or self.reasons(response) & _NO_ACCESS:
            raise Refused(str(failure))
        raise failure


def _scope(drive_id: str, token: str | None, only_my_drive: bool) -> dict[str, object]:
    return {
        "pageToken": token,
        "pageSize": _PAGE_SIZE,
        "driveId": drive_id or None,
        "supportsAllDrives": True,
        "includeItemsFromAllDrives": not only_my_drive,
    }
