// Builds the Rust library for this machine, generates its Kotlin, and compiles that with the classes in src/.
// The jar has no native code: an application ships libkinlog_ffi itself.

plugins {
    kotlin("jvm") version "2.3.20"
    `java-library`
}

group = "kinlog"
version = "0.1.0"

repositories {
    mavenCentral()
}

dependencies {
    api("org.jetbrains.kotlinx:kotlinx-coroutines-core:1.8.0")
    implementation("net.java.dev.jna:jna:5.13.0")
    testImplementation(kotlin("test-junit"))
}

val workspace = layout.projectDirectory.dir("..").asFile
val target = workspace.resolve(System.getenv("CARGO_TARGET_DIR") ?: "target")
val library = target.resolve("release").resolve(System.mapLibraryName("kinlog_ffi"))
val generated = layout.buildDirectory.dir("generated/uniffi")

val buildLibrary by tasks.registering(Exec::class) {
    workingDir = workspace
    commandLine("cargo", "build", "--locked", "--release", "--package", "kinlog-ffi")
}

val generateKotlin by tasks.registering(Exec::class) {
    dependsOn(buildLibrary)
    inputs.files(library, workspace.resolve("ffi/uniffi.toml"))
    outputs.dir(generated)
    workingDir = workspace
    commandLine("cargo", "run", "--locked", "--package", "uniffi-bindgen", "--", "generate", "--no-format")
    args("--language", "kotlin", "--out-dir", generated.get().asFile.path, library.path)
}

kotlin {
    jvmToolchain(17)
    sourceSets["main"].kotlin.srcDir(generateKotlin)
}

tasks.test {
    systemProperty("jna.library.path", library.parent)
}
