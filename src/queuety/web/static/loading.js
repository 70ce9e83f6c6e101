// Asks the dashboard for a page, or sends it a form, and reads the answer.

// An address that holds a password cannot be fetched, so each is made anew from the origin.
export async function load(path, options) {
  const response = await fetch(location.origin + path, { redirect: "manual", ...options }).catch(() => {
    throw new Error("The dashboard does not answer.");
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (page.body.id !== "queuety") {
    throw new Error(
      response.headers.get("content-type")?.startsWith("text/plain")
        ? page.body.textContent.slice(0, 500)
        : "Something other than the dashboard answered. Reload the page; you may have to log in.",
    );
  }
  const [main, message, confirmation] = ["main", "message", "confirmation"].map((id) => page.getElementById(id));
  return { status: response.status, main, message, confirmation };
}
