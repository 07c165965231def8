async function copy(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // A page served over plain HTTP, as CI artifacts often are, has no clipboard API.
    getSelection().selectAllChildren(command);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function unfoldLinkedFinding() {
  document.querySelector("details:target")?.setAttribute("open", "");
}

addEventListener("click", ({ target }) => target.matches(".command button") && copy(target));
addEventListener("hashchange", unfoldLinkedFinding);
addEventListener("load", unfoldLinkedFinding);
