// What the user takes away.

// A name that would start a formula in a spreadsheet gets an apostrophe, as on the command line.
function cell(value) {
  if (typeof value !== "string") return String(value ?? "");
  const safe = /^\s*[=+\-@]|^[\t\r]/.test(value) && !/^[+-]?\d+(\.\d+)?$/.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

export function save(name, text) {
  const link = Object.assign(document.createElement("a"), {
    download: name,
    href: URL.createObjectURL(new Blob([text])),
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export const saveCsv = (name, rows) => save(name, rows.map((row) => `${row.map(cell).join(",")}\n`).join(""));

export async function copy(text, button) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1200);
  } catch {
    prompt("Copy this:", text); // the clipboard is closed to pages served without TLS
  }
}
