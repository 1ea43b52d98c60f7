// Adding files as items, each under its own name.

import { onFiles, readUpload } from "../parts/files.js";
import { known } from "../parts/known.js";
import { api } from "../shared/api.js";
import { $, fill, notice, plural } from "../shared/dom.js";
import { forgetPreviews } from "./item.js";
import { inTurn } from "./labelling.js";

const MOST_NOTICES = 3;

async function add(files) {
  const notices = new Set(), modality = $("#browse").modality.value || null;
  let added = 0;
  for (const [at, file] of files.entries()) {
    fill($("#done"), `Adding file ${at + 1} of ${files.length}…`);
    try {
      const reply = await api("v1/items", { body: { id: file.name, file: await readUpload(file), modality } });
      added += 1;
      for (const text of reply.notices) notices.add(text);
    } catch (error) {
      notices.add(error.message);
    }
  }
  forgetPreviews();
  const said = added === files.length ? `Added ${plural(added, "item")}.` : `Added ${added} of ${plural(files.length, "file")}.`;
  return { said, notices: [...notices].slice(0, MOST_NOTICES), step: 0 };
}

$("#add-files").onclick = () => $("#new-files").click();
onFiles("collection", $("#new-files"), (files) => {
  if (known.status.may_write) inTurn(() => add(files));
  else fill($("#items-outcome"), notice("bad", "This token may only read. To search by a file, drop it on Search."));
});
