// Calls to the server. Addresses are relative, so that the page also works under a proxy's prefix.

const KEY = "headway-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

/** A header holds bytes, so the key is kept as its UTF-8. */
export function setKey(key) {
  sessionStorage.setItem(KEY, String.fromCharCode(...new TextEncoder().encode(key.trim())));
}

/** XMLHttpRequest, since fetch cannot tell how much of an upload has gone. */
function call(method, route, { body, signal, onUpload } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const fail = (message) => reject(Object.assign(new Error(message), { status: request.status }));
    request.open(method, route);
    request.responseType = "json";
    if (hasKey()) request.setRequestHeader("Authorization", `Bearer ${sessionStorage.getItem(KEY)}`);
    if (onUpload) request.upload.onprogress = (event) => onUpload(event.loaded / event.total);
    request.onload = () => {
      if (request.status === 200 && request.response) resolve(request.response);
      else fail(request.response?.detail ?? `Something other than Headway answered, with HTTP ${request.status}.`);
    };
    request.onerror = () => fail("The connection to the server failed. Check that it is running.");
    request.onabort = () => fail("Cancelled.");
    signal?.addEventListener("abort", () => request.abort());
    request.send(body);
  });
}

export const listModels = async () => (await call("GET", "models")).models;

export function progress(fields, options) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return call("POST", "progress", { body, ...options });
}

export async function example() {
  const { task, video, goal } = await call("GET", "page/example.json");
  const download = async (name) => new File([await (await fetch(`page/${name}`)).blob()], name);
  return { task, video: await download(video), goal: await download(goal) };
}
