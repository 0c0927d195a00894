// Tables that are updated in place, so that a refresh keeps the keyboard's focus.

// A column is a `title`, a class name as `kind`, and a function that fills its cell from an item.
const textColumn = (title, kind, text) => ({
  title, kind, fill: (cell, item) => setText(cell, text(item) ?? ""),
});

const stateColumn = {
  title: "State",
  kind: "state",
  fill(cell, { state }) {
    const badge = cell.firstChild ?? cell.appendChild(element("span"));
    badge.className = `badge ${state}`;
    setText(badge, state.replace("_", " "));
  },
};

// `actions` gives an item's buttons, each a `label`, its `subject`, `run` and perhaps `disabled`.
const actionColumn = (actions) => ({
  title: "Actions",
  kind: "actions",
  fill(cell, item) {
    actions(item).forEach(({ label, subject, run, disabled = false }, index) => {
      const button = cell.children[index] ?? cell.appendChild(element("button"));
      setText(button, label);
      Object.assign(button, { ariaLabel: `${label}: ${subject}`, onclick: run, disabled });
    });
  },
});

class Table {
  #rows = new Map();

  constructor(id, keyOf, columns) {
    const titles = columns.map(({ title, kind }) =>
      element("th", { scope: "col", className: kind }, title));
    this.body = element("tbody");
    this.note = element("p", { className: "empty quiet" });
    this.table = byId(id);
    this.table.append(element("thead", {}, element("tr", {}, ...titles)), this.body);
    this.table.after(this.note);
    Object.assign(this, { keyOf, columns });
  }

  show(items, ifEmpty) {
    const focused = document.activeElement;
    const rows = new Map();
    for (const item of items) {
      const row = this.#rows.get(this.keyOf(item)) ?? this.#newRow();
      this.columns.forEach((column, index) => column.fill(row.cells[index], item));
      rows.set(this.keyOf(item), row);
    }
    for (const [key, row] of this.#rows) if (!rows.has(key)) row.remove();
    [...rows.values()].forEach((row, index) => {
      if (this.body.rows[index] !== row) this.body.insertBefore(row, this.body.rows[index] ?? null);
    });
    this.#rows = rows;
    this.table.hidden = !items.length;
    this.note.hidden = !this.table.hidden;
    setText(this.note, ifEmpty);
    if (document.activeElement !== focused) focused.focus({ preventScroll: true });
  }

  #newRow() {
    return element("tr", {}, ...this.columns.map(({ title, kind }) => {
      const cell = element("td", { className: kind });
      cell.dataset.title = title;
      return cell;
    }));
  }
}
