// The form's pictures, which are chosen, dropped or pasted. A picture is its file's `name` and a data `url`.

import { all, notify, one, stamp } from "./dom.js";

const changed = () => one("#form").dispatchEvent(new Event("input"));

/** The `url` of a picture that is still being read is empty. */
export const readPictures = () => all("#pictures img").map(({ alt, src }) => ({ name: alt, url: src }));

export function writePictures(pictures) {
  one("#pictures").replaceChildren(...pictures.map(pictureCard));
}

function pictureCard({ name, url }) {
  const card = stamp("picture");
  one("img", card).alt = name;
  if (url) one("img", card).src = url;
  one("button", card).onclick = () => {
    card.remove();
    changed();
    one("#add-picture").focus();
  };
  return card;
}

function addPictures(files) {
  one("#picture-part").hidden = false;
  for (const file of files) {
    // Its place is taken at once, so that the pictures keep their order however long each takes to read.
    const card = one("#pictures").appendChild(pictureCard({ name: file.name }));
    const reader = new FileReader();
    reader.onload = () => {
      one("img", card).src = reader.result;
    };
    reader.onerror = () => {
      card.remove();
      notify("#error", `${file.name} cannot be read.`);
    };
    reader.onloadend = changed;
    reader.readAsDataURL(file);
  }
}

/** Takes the files of a drop or a paste. Text that comes with a picture of itself, as from a spreadsheet, stays text. */
function takeFiles(event, transfer) {
  if (transfer.files.length === 0 || (event.type === "paste" && transfer.types.includes("text/plain"))) return;
  event.preventDefault();
  addPictures(transfer.files);
}

one("#add-picture").onclick = () => one("#picture-files").click();
one("#picture-files").onchange = ({ target }) => {
  addPictures(target.files);
  target.value = "";
};
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => takeFiles(event, event.dataTransfer);
document.onpaste = (event) => takeFiles(event, event.clipboardData);
