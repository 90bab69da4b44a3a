// The page's elements, and ways to make more.

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));

/** Strings among the children become text nodes, never markup. */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function note(tone, title, ...children) {
  return element("p", `note ${tone}`, element("strong", "", `${title}: `), ...children);
}

function smallButton(label, action) {
  const node = element("button", "small", label);
  node.type = "button";
  node.addEventListener("click", action);
  return node;
}

/** The Clipboard API is missing on a page that is served over plain HTTP from another machine. */
function copyWith(button, text) {
  button.addEventListener("click", () => {
    const write = (event) => {
      event.clipboardData.setData("text/plain", text());
      event.preventDefault();
    };
    document.addEventListener("copy", write);
    getSelection().selectAllChildren(button); // Safari copies only while something is selected
    button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    document.removeEventListener("copy", write);
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
