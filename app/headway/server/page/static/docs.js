// Swagger UI, with forms that send only what the user fills in.

const spec = await (await fetch("openapi.json")).json();

// Swagger UI would make up a value ("string", 0) for each field that has no default.
for (const operation of Object.values(spec.paths).flatMap(Object.values)) {
  const form = operation.requestBody?.content["multipart/form-data"];
  for (const field of Object.values(form?.schema.properties ?? {})) {
    if (!("default" in field)) field.example = field.type === "array" ? [] : "";
  }
}

document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
SwaggerUIBundle({
  spec: { ...spec, servers: [{ url: new URL(".", location).href }] },
  dom_id: "#docs",
  // Without its "Send empty value" boxes, which start ticked, it leaves empty fields out.
  plugins: [() => ({ components: { ParameterIncludeEmpty: () => null } })],
});
