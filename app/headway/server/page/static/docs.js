// Swagger UI, with forms that send only what the user fills in.

const spec = await (await fetch("openapi.json")).json();

// Swagger UI would make up a value ("string", 0) for each field that has no default.
for (const operation of Object.values(spec.paths).flatMap(Object.values)) {
  const form = operation.requestBody?.content["multipart/form-data"];
  for (const field of Object.values(form?.schema.properties ?? {})) {
    if (!("default" in field)) field.example = "";
  }
}

function withoutEmptyFields(request) {
  if (request.body instanceof FormData) {
    const filled = [...request.body].filter(([, value]) => value !== "");
    request.body = new FormData();
    for (const [name, value] of filled) request.body.append(name, value);
  }
  return request;
}

document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
SwaggerUIBundle({
  spec: { ...spec, servers: [{ url: new URL(".", location).href }] },
  dom_id: "#docs",
  requestInterceptor: withoutEmptyFields,
});
