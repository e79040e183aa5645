// Draws one piece with WebGL: a mesh as lit triangles, and a cloud as discs on its surface.
// The view is orthographic, so that one scale bar holds for the whole picture.

const CLAY = [0.8, 0.57, 0.42];
const VERTEX = `#version 300 es
  layout(location = 0) in vec3 position;
  layout(location = 1) in vec3 colour;
  layout(location = 2) in vec4 disc;  // its normal and its radius
  uniform mat3 turn;
  uniform vec2 shift, stretch;
  uniform float pixels;  // in a unit of length
  out vec3 place, paint, facing;
  void main() {
    place = turn * position;
    paint = colour;
    facing = turn * disc.xyz;
    gl_Position = vec4((place.xy + shift) * stretch, -0.9 * place.z, 1.0);
    gl_PointSize = max(2.0 * disc.w * pixels, 1.5);
  }`;
const FRAGMENT = `#version 300 es
  precision highp float;
  in vec3 place, paint, facing;
  uniform bool isCloud;
  out vec4 pixel;
  void main() {
    vec3 normal = normalize(isCloud ? facing : cross(dFdx(place), dFdy(place)));
    if (normal.z < 0.0) normal = -normal;
    if (isCloud) {
      vec2 offset = (gl_PointCoord - 0.5) * vec2(2.0, -2.0);
      float depth = dot(offset, normal.xy) / max(normal.z, 0.3);
      if (dot(offset, offset) + depth * depth > 1.0) discard;
    }
    // Raking light from the upper left shows relief.
    float light = max(dot(normal, normalize(vec3(-0.55, 0.6, 0.58))), 0.0);
    pixel = vec4(paint * (0.2 + 0.3 * normal.z + 0.68 * light), 1.0);
  }`;

/** The arrays that review/shapes.py packed. */
export function unpack(buffer) {
  let at = 4 + new DataView(buffer).getUint32(0, true);
  const shape = JSON.parse(new TextDecoder().decode(buffer.slice(4, at)));
  for (const [name, size] of shape.arrays) {
    shape[name] = new Uint8Array(buffer, at, size);
    at += size;
  }
  return shape;
}

export class Viewer {
  /** `onScale` is told how much of the scan's unit a pixel shows. */
  constructor(canvas, onScale) {
    Object.assign(this, { canvas, onScale, shape: null, buffers: [] });
    this.gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true });
    this.reset();
    if (!this.gl) return;
    this.link();
    this.listen();
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  link() {
    const gl = this.gl;
    this.program = gl.createProgram();
    for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX], [gl.FRAGMENT_SHADER, FRAGMENT]]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.enable(gl.DEPTH_TEST);
  }

  listen() {
    const canvas = this.canvas;
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = (event) => {
      if (!event.buttons) return;
      const { movementX: x, movementY: y } = event;
      if (event.shiftKey || event.buttons > 1) this.move(x, y);
      else this.rotate(x / 2, y / 2);
    };
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.ondblclick = () => this.reset();
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.magnify(Math.exp(-event.deltaY / 500));
    };
    // As after a laptop's sleep.
    canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    canvas.addEventListener("webglcontextrestored", () => {
      this.link();
      this.show(this.shape, this.palette);
    });
  }

  reset() {
    Object.assign(this, { turn: new DOMMatrix(), shift: [0, 0], zoom: 1 });
    this.rotate(-20, 15);
  }

  /** In degrees, to the right and downwards. */
  rotate(x, y) {
    this.turn = new DOMMatrix().rotate(y, x, 0).multiply(this.turn);
    this.draw();
  }

  move(x, y) {
    this.shift = [this.shift[0] + x / this.pixels, this.shift[1] - y / this.pixels];
    this.draw();
  }

  magnify(factor) {
    this.zoom = Math.min(Math.max(this.zoom * factor, 0.4), 40);
    this.draw();
  }

  get pixels() {
    return 0.47 * this.zoom * Math.min(this.canvas.clientWidth, this.canvas.clientHeight);
  }

  /** `palette` has a colour for each of the shape's `parts`. A null shape clears the view. */
  show(shape, palette) {
    const gl = this.gl;
    Object.assign(this, { shape, palette });
    if (!gl) return;
    for (const buffer of this.buffers.splice(0)) gl.deleteBuffer(buffer);
    if (shape) {
      let colours = shape.colours;
      if (shape.parts) {
        colours = new Uint8Array(3 * shape.parts.length);
        shape.parts.forEach((part, vertex) => colours.set(palette[part], 3 * vertex));
      }
      this.attribute(0, shape.positions, 3, gl.FLOAT);
      this.attribute(1, colours, 3, gl.UNSIGNED_BYTE);
      this.attribute(2, shape.discs, 4, gl.FLOAT);
      gl.vertexAttrib3fv(1, CLAY);
      if (shape.faces) this.upload(gl.ELEMENT_ARRAY_BUFFER, shape.faces);
    }
    this.draw();
  }

  upload(target, bytes) {
    this.buffers.push(this.gl.createBuffer());
    this.gl.bindBuffer(target, this.buffers.at(-1));
    this.gl.bufferData(target, bytes, this.gl.STATIC_DRAW);
  }

  attribute(location, bytes, size, type) {
    const gl = this.gl;
    if (!bytes) return gl.disableVertexAttribArray(location);
    this.upload(gl.ARRAY_BUFFER, bytes);
    gl.enableVertexAttribArray(location);
    gl.vertexAttribPointer(location, size, type, true, 0, 0);
  }

  draw() {
    const { gl, canvas, shape, turn: t } = this;
    if (!this.program) return;
    const { clientWidth: width, clientHeight: height } = canvas;
    const size = [width, height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    gl.viewport(0, 0, ...size);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    this.onScale(shape && shape.radius / this.pixels);
    if (!shape) return;
    const at = (name) => gl.getUniformLocation(this.program, name);
    gl.uniformMatrix3fv(at("turn"), false, [t.m11, t.m12, t.m13, t.m21, t.m22, t.m23, t.m31, t.m32, t.m33]);
    gl.uniform2fv(at("shift"), this.shift);
    gl.uniform2f(at("stretch"), (2 * this.pixels) / width, (2 * this.pixels) / height);
    gl.uniform1f(at("pixels"), this.pixels * devicePixelRatio);
    gl.uniform1i(at("isCloud"), !shape.faces);
    if (shape.faces) gl.drawElements(gl.TRIANGLES, shape.faces.length / 4, gl.UNSIGNED_INT, 0);
    else gl.drawArrays(gl.POINTS, 0, shape.positions.length / 12);
  }
}
