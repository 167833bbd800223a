// Runs when the list of people loads. Gradio supplies `element` and `trigger`.
element.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const { action, digest } = button.dataset;
  const name = button.closest(".person").querySelector(".name").textContent;
  if (action === "rename") {
    const newName = prompt(`New name for ${name}:`, name);
    if (newName && newName !== name) trigger("edit", { name, newName });
  } else if (confirm(digest ? `Erase this photo of ${name}?` : `Erase ${name} permanently?`)) {
    trigger("delete", { name, digest });
  }
});
