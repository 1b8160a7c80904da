//! Which package gives a module.

/// Where the two names differ.
const PACKAGES: &[(&str, &str)] = &[
    ("Bio", "biopython"),
    ("Crypto", "pycryptodome"),
    ("OpenSSL", "pyOpenSSL"),
    ("PIL", "pillow"),
    ("attr", "attrs"),
    ("bs4", "beautifulsoup4"),
    ("cv2", "opencv-python-headless"),
    ("dateutil", "python-dateutil"),
    ("docx", "python-docx"),
    ("dotenv", "python-dotenv"),
    ("faiss", "faiss-cpu"),
    ("fitz", "pymupdf"),
    ("fpdf", "fpdf2"),
    ("git", "GitPython"),
    ("imblearn", "imbalanced-learn"),
    ("jwt", "PyJWT"),
    ("magic", "python-magic"),
    ("mpl_toolkits", "matplotlib"),
    ("odf", "odfpy"),
    ("pdfminer", "pdfminer.six"),
    ("pkg_resources", "setuptools"),
    ("pptx", "python-pptx"),
    ("psycopg2", "psycopg2-binary"),
    ("pylab", "matplotlib"),
    ("serial", "pyserial"),
    ("skimage", "scikit-image"),
    ("sklearn", "scikit-learn"),
    ("slugify", "python-slugify"),
    ("umap", "umap-learn"),
    ("yaml", "PyYAML"),
    ("zmq", "pyzmq"),
];

/// These would be somebody's own code, or a namespace that many packages share.
const NEVER: &[&str] =
    &["skills", "src", "lib", "utils", "helpers", "config", "app", "main", "google", "azure"];

/// `None` for a name that must not be given to the installer.
pub fn package_of(module: &str) -> Option<&str> {
    let is_name = module.starts_with(|c: char| c.is_ascii_alphabetic())
        && module.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let known = PACKAGES.iter().find(|(name, _)| *name == module).map(|(_, package)| *package);
    known.or((is_name && !NEVER.contains(&module)).then_some(module))
}
