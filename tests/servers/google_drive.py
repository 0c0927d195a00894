"""A stand-in for Google Drive, to be served by `GoogleCloud`. A call costs what it returns."""

import itertools
import re
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import md5

from postbell.testing.stand_in import Reply
from tests.servers.discovery import discovery
from tests.servers.google_cloud import ADA, ApiError, GoogleAccount, GoogleCloud

DOC = "application/vnd.google-apps.document"
FOLDER = "application/vnd.google-apps.folder"
_USUAL_FILE = "kind,id,name,mimeType"
_LARGEST_EXPORT = 10_000_000
_numbers = itertools.count(1)


def _now():
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")


def parse_mask(text):
    """`a,b(c,d)` as nested dicts, where an empty one selects everything."""
    masks, name = [{}], None
    for token in re.findall(r"[()]|[^(),\s]+", text):
        if token == "(":
            masks.append(masks[-1][name])
        elif token == ")":
            masks.pop()
        else:
            masks[-1][name := token] = {}
    return masks[0]


def _check_mask(mask, schema):
    schema = schema.get("items", schema)
    schema = discovery("drive").document["schemas"].get(schema.get("$ref"), schema)
    for name, inner in mask.items():
        if name not in schema.get("properties", ()):
            raise ApiError(400, "invalidParameter", f"Invalid field selection {name}")
        _check_mask(inner, schema["properties"][name])


def _select(value, mask):
    if isinstance(value, list):
        return [_select(item, mask) for item in value]
    if not mask:
        return value
    return {key: _select(item, mask[key]) for key, item in value.items() if key in mask}


def _masked(call, schema, body, usual):
    mask = parse_mask(call.query.get("fields", usual))
    _check_mask(mask, {"$ref": schema})
    return _select(body, mask)


class DriveApi:
    """A drive's id is None for My Drive."""

    name = "drive"

    def __init__(self, page_size=2):
        self.page_size = page_size
        self.files, self.contents, self.drives = {}, {}, {}
        self.listed = defaultdict(list)
        """For each drive, the ids of the files that were ever in it."""
        self.logs = defaultdict(list)
        self._latest = {}
        self.epoch = 0
        """Tokens of earlier epochs are refused."""
        self.pads_pages = lambda: False

    def add(self, name, content=None, mime="application/pdf", drive=None, **fields):
        file_id, now = f"f{next(_numbers)}", _now()
        place = {"driveId": drive} if drive else {"owners": [{"emailAddress": ADA}]}
        self.files[file_id] = {"kind": "drive#file", "id": file_id, "name": name, "trashed": False}
        self.listed[drive].append(file_id)
        usual = {"mimeType": mime, "parents": [drive or "root"], "ownedByMe": not drive}
        self.edit(file_id, content, **place | usual | {"createdTime": now} | fields)
        return file_id

    def edit(self, file_id, content=None, **fields):
        if content is not None:
            self.contents[file_id] = data = content.encode()
            if (self.files[file_id] | fields)["mimeType"] != DOC:
                fields |= {"size": str(len(data)), "md5Checksum": md5(data).hexdigest()}
        self.change(file_id, **{"modifiedTime": _now()} | fields)

    def change(self, file_id, **fields):
        """Unlike `edit`, it leaves `modifiedTime` alone."""
        file = self.files[file_id]
        file |= fields | {"version": str(next(_numbers))}
        self._log(file.get("driveId"), file_id)

    def move_to_drive(self, file_id, drive):
        self._log(self.files[file_id].pop("driveId", None), file_id)
        self.listed[drive].append(file_id)
        self.change(file_id, parents=[drive or "root"], **{"driveId": drive} if drive else {})

    def delete(self, file_id):
        self._log(self.files.pop(file_id).get("driveId"), file_id)

    def join(self, drive):
        self.drives[drive] = {"id": drive, "name": drive.title()}
        self._log(None, drive, "drive")

    def leave(self, drive):
        del self.drives[drive]
        self._log(None, drive, "drive")

    def _log(self, drive, item_id, kind="file"):
        """A newer entry replaces the item's older one."""
        log = self.logs[drive]
        if (drive, item_id) in self._latest:
            log[self._latest[drive, item_id]] = None
        self._latest[drive, item_id] = len(log)
        log.append((kind, item_id, _now()))

    def _drive_of(self, call, *flags):
        drive = call.query.get("driveId")
        if drive and not all(call.query.get(it) == "true" for it in ("supportsAllDrives", *flags)):
            raise ApiError(403, "supportsTeamDrivesRequired", "A shared drive flag is not set.")
        if drive and drive not in self.drives:
            raise ApiError(403, "teamDriveMembershipRequired", "The user is not a member.")
        return drive

    def _page(self, call, entries, usual_size=100):
        """The entries that a token leads to, and the token of the rest."""
        epoch, start, *padded = map(int, call.query.get("pageToken", f"{self.epoch} 0").split())
        if epoch != self.epoch:
            raise ApiError(400, "invalid", "Invalid value for pageToken.")
        if self.pads_pages() and not padded:
            return [], {"nextPageToken": f"{epoch} {start} 1"}
        end = start + min(int(call.query.get("pageSize", usual_size)), self.page_size)
        return entries[start:end], {"nextPageToken": f"{epoch} {end}"} if end < len(entries) else {}

    def _file(self, file_id, all_drives=True):
        file = self.files.get(file_id)
        drive = file and file.get("driveId")
        if not file or (drive and not (all_drives and drive in self.drives)):
            raise ApiError(404, "notFound", f"File not found: {file_id}.")
        return file

    def _file_in(self, drive, file_id):
        file = self.files.get(file_id)
        return file if file and file.get("driveId") == drive else None

    def about_get(self, call):
        assert "fields" in call.query
        return _masked(call, "About", {"user": {"emailAddress": call.user}}, "")

    def drives_list(self, call):
        drives, more = self._page(call, list(self.drives.values()), 10)
        return _masked(call, "DriveList", {"kind": "drive#driveList", "drives": drives} | more, "")

    def changes_getStartPageToken(self, call):
        return {"startPageToken": f"{self.epoch} {len(self.logs[self._drive_of(call)])}"}

    def changes_list(self, call):
        drive = self._drive_of(call, "includeItemsFromAllDrives")
        entries, more = self._page(call, self.logs[drive])
        changes = [self._entry(drive, *entry) for entry in entries if entry]
        if call.query.get("restrictToMyDrive") == "true":
            changes = [it for it in changes if it.get("file", {}).get("ownedByMe", True)]
        if call.query.get("includeRemoved") == "false":
            changes = [it for it in changes if not it["removed"]]
        end = more or {"newStartPageToken": f"{self.epoch} {len(self.logs[drive])}"}
        entry = f"changeType,time,removed,fileId,driveId,file({_USUAL_FILE})"
        usual = f"nextPageToken,newStartPageToken,changes({entry})"
        return _masked(call, "ChangeList", {"changes": changes} | end, usual)

    def _entry(self, drive, kind, item_id, time):
        item = self.drives.get(item_id) if kind == "drive" else self._file_in(drive, item_id)
        entry = {"changeType": kind, "time": time, f"{kind}Id": item_id, "removed": not item}
        return entry | ({kind: item} if item else {})

    def files_list(self, call):
        drive = self._drive_of(call, "includeItemsFromAllDrives")
        assert bool(drive) == (call.query.get("corpora") == "drive")
        ids, more = self._page(call, self.listed[drive])
        files = [file for it in ids if (file := self._file_in(drive, it))]
        body = {"kind": "drive#fileList", "files": files} | more
        return _masked(call, "FileList", body, f"kind,nextPageToken,files({_USUAL_FILE})")

    def files_get(self, call, file_id):
        file = self._file(file_id, call.query.get("supportsAllDrives") == "true")
        if call.query.get("alt") != "media":
            return _masked(call, "File", file, _USUAL_FILE)
        if file["mimeType"] == DOC:
            raise ApiError(403, "fileNotDownloadable", "Use Export with Docs Editors files.")
        return Reply(self.contents[file_id], headers={"Content-Type": file["mimeType"]})

    def files_export(self, call, file_id):
        if self._file(file_id)["mimeType"] != DOC:
            raise ApiError(403, "fileNotExportable", "Export only supports Docs Editors files.")
        if len(self.contents[file_id]) > _LARGEST_EXPORT:
            raise ApiError(403, "exportSizeLimitExceeded", "This file is too large to be exported.")
        return Reply(self.contents[file_id], headers={"Content-Type": call.query["mimeType"]})


class DriveAccount(GoogleAccount):
    reports_existing = False

    def __init__(self, folder):
        self.api = DriveApi(self.page_size)
        self.service = GoogleCloud(folder, self.api)
        self.api.pads_pages = lambda: self.service.pads_pages

    def settings(self, user=ADA, scope="drive.readonly"):
        token_file = str(self.service.token_file(user, scope))
        return {"type": "google_drive", "token_file": token_file, "base_url": self.service.url}

    def add(self, mark):
        with self.service.lock:
            self.api.add(mark)

    def expire_cursor(self):
        self.api.epoch += 1


@contextmanager
def open_drive_account(folder):
    account = DriveAccount(folder)
    with account.service:
        yield account
