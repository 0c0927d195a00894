"""The part of JQL that the Jira stand-in understands, with Jira's precedence: AND before OR."""

import re

_TOKEN = re.compile(r"""\s*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|!=|[=~(),]|[\w.@-]+)""", re.S)


class BadQuery(Exception):
    pass


class Query:
    """`matches` takes an issue's values by field. `ids` are those that the query names."""

    def __init__(self, jql, user):
        if _TOKEN.sub("", jql).strip():
            raise BadQuery("Error in the JQL Query: The quoted string has not been completed.")
        self._tokens, self._user, self.ids = _TOKEN.findall(jql), user, []
        self.is_bounded = bool(self._tokens) and self._tokens[0].lower() != "order"
        self.matches = self._any() if self.is_bounded else lambda _: True
        self.order, self.descending = "id", False
        if self._take("order") and self._expect("by"):
            self.order = self._value().lower()
            self.descending = not self._take("asc") and self._take("desc")
        if self._tokens:
            raise BadQuery(f"Error in the JQL Query: Expecting the end but got {self._tokens[0]}.")

    def _any(self):
        parts = [self._all()]
        while self._take("or"):
            parts.append(self._all())
        return lambda issue: any(part(issue) for part in parts)

    def _all(self):
        parts = [self._clause()]
        while self._take("and"):
            parts.append(self._clause())
        return lambda issue: all(part(issue) for part in parts)

    def _clause(self):
        if self._take("("):
            inner = self._any()
            self._expect(")")
            return inner
        field, operator, value = self._value().lower(), self._value(), self._value()
        if value == "currentUser" and self._expect("(") and self._expect(")"):
            value = self._user
        if field == "id":
            self.ids.append(value)
        match operator:
            case "=":
                return lambda issue: issue.get(field) == value
            case "!=":
                return lambda issue: issue.get(field) not in (value, None)
            case "~":
                return lambda issue: value.lower() in issue[field].lower()
        raise BadQuery(f"Error in the JQL Query: Expecting operator but got '{operator}'.")

    def _value(self):
        if not self._tokens:
            raise BadQuery("Error in the JQL Query: Expecting more before the end of the query.")
        token = self._tokens.pop(0)
        return re.sub(r"\\(.)", r"\1", token[1:-1]) if token[0] in "\"'" else token

    def _take(self, word):
        found = bool(self._tokens) and self._tokens[0].lower() == word
        del self._tokens[:found]
        return found

    def _expect(self, word):
        if not self._take(word):
            raise BadQuery(f"Error in the JQL Query: Expecting '{word}'.")
        return True
