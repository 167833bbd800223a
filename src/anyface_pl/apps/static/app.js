// Forward dropped files to the file input of the enclosing `.drop-target`, or else of the first one.
// Gradio's built-in drop zones ignore a drop event while they contain a file.
for (const type of ["dragover", "drop"]) {
  window.addEventListener(
    type,
    (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      if (type !== "drop") return;
      const target = event.target.closest(".drop-target") ?? document.querySelector(".drop-target");
      const input = target.querySelector("input[type=file]");
      input.files = event.dataTransfer.files;
      input.dispatchEvent(new Event("change", { bubbles: true }));
    },
    true,
  );
}

// Poll the server's instance id: a restart invalidates this tab's uploads and access key.
(() => {
  const pollIntervalMs = 2000;
  let firstInstanceId;
  async function checkServer() {
    const instanceId = await fetch("instance")
      .then((response) => response.json())
      .catch(() => null);
    firstInstanceId ??= instanceId;
    document.getElementById("disconnected")?.remove();
    if (instanceId === null || instanceId !== firstInstanceId) {
      const banner = Object.assign(document.createElement("div"), {
        id: "disconnected",
        role: "alert",
        textContent:
          instanceId === null
            ? "The server has stopped. Start it again, and open the address that it prints."
            : "The server was restarted. Open the address that it printed.",
      });
      document.body.append(banner);
    }
    setTimeout(checkServer, pollIntervalMs);
  }
  checkServer();
})();
